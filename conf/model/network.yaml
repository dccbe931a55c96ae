# Your own subclass of ViewNetwork. Add its other arguments as +model.name=value.
defaults: [/extensions/scorer, _self_]
_target_: ???
objective: ${ordinal.name}
num_classes: ${ordinal.num_classes}
