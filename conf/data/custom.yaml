_target_: ??? # a LightningDataModule, unless the module has its own loaders; add its arguments as +data.name=value
