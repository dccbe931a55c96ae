# Your own subclass of ViewNetwork. Add its other arguments as +model.name=value.
_target_: ???
objective: ${ordinal.name}
num_classes: ${ordinal.num_classes}
