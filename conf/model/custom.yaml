_target_: ??? # a LightningModule; add its arguments as +model.name=value
