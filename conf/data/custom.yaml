_target_: ??? # a LightningDataModule; add its arguments as +data.name=value
