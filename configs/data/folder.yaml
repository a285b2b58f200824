# Your images: a folder per class, or a CSV of paths and labels
defaults: [base, _self_]
kind: folder
split_method: stable
near_duplicates: true
batch_size: 32
augment: {flip: true, shift: 0.08}
