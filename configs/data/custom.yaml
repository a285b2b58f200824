# Your own LightningDataModule or Dataset, with data._target_=module.Class
defaults: [base, _self_]
kind: custom
split_method: stable
near_duplicates: true
_target_: null  # further keys under data are its arguments
batch_size: 32
channels: null  # by default 1 for grey images in memory, and otherwise 3
