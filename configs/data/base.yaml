root: null  # the data set's folder or its parent; without it, public sets are downloaded
classes: null  # keep only these
per_class: null  # draw this many of each class, outside any given val or test split
test_per_class: null  # draw this many of each class from a given test split
use_given_test: true  # false ignores the data set's own test images
# For splits that the data lacks: a count, or a share of the images that are carved up.
val_size: 0.15
test_size: 0.15
split_seed: null  # by default, seed
split_method: shuffled  # stable keeps an image's split when others are added or removed
near_duplicates: false  # find edited copies, burst shots and video frames
# For a table of labels. By default the columns are recognised by their names and contents.
path_column: null
label_column: null
group_column: null  # images with the same value stay in one split; none for no groups
image_directory: null  # where the table's images are; by default beside the table
class_depth: null  # the level of the class directories, counted from 1
# For images with over 8 bits: [black, white], per_image or legacy. By default, from training images.
intensity_range: null
page: null  # of files with several pages, counted from 1
image_size: null  # by default the smaller of model.image_size and the data set's own
channels: 3
batch_size: 64  # per device
augment:
  flip: false  # mirror half of the images
  flip_vertical: false
  shift: 0.0  # the largest translation, as a share of the side
  crop: 1.0  # zoom in on a rectangle with at least this share of the area
  hue: 0.0  # the largest change, as a share of the colour circle
  saturation: 0.0  # the largest relative change
  brightness: 0.0
  erase: 0.0  # the chance that a rectangle is painted over
