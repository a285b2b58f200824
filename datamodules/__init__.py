"""Data sets as LightningDataModules, registered in `datamodules.catalog`.

Nothing is imported here, so that prediction can decode images without loading Lightning.
"""
