defaults: [/extensions/scenes, _self_]
_target_: lightning_coral.nbv.SceneData
meshes: null # a folder of meshes and recordings, searched at any depth; null for generated scenes
test_meshes: null # a folder or a file; null for a sixth of the scenes
generated: 60 # the number of scenes, where there are no meshes
varied: false # train for any robot: furnished rooms, sensors of many kinds, loose and guessed volumes
drop_duplicates: true # meshes that seem to be copies count as one scene; with false, only identical files do
split: 0 # which sixth is tested
cache_dir: .label-cache

surface_samples: null # the points, spread evenly by area, on which completeness is measured; null for 10,000
weighting: null # measure on the triangles instead: "face" counts each once, as ARIA-NBV does, and "area" by its area
rig: # the labels depend on these, on the two above and on the mesh alone; lengths are in the meshes' units
  layout: object # cameras all round that look in, or "room": cameras inside
  up: z # the meshes' up axis: x, y, z, -x, -y or -z
  views: 128 # poses drawn for each scene
  width: 96
  height: 72
  fov: 60 # horizontal, in degrees
  noise: 0.002 # a depth's standard deviation, as a share of it
  seed: 0
  intrinsics: null # [fx, fy, cx, cy] in pixels, in place of fov, and for recordings that have none
  near: 0 # the sensor measures nothing nearer,
  far: null # and nothing farther: it writes 0 there
  max_depth: null # the range of a sensor that writes inf beyond it; the planners are told of it
  clearance: null # let a Scanner with this clearance choose the poses: a quarter as one scan, the rest from those it offers
  poses: null # your own: a .npy or text file of 4x4 matrices, or a folder with one such file for each mesh
  depth_scale: null # the length of one step in a recording's depth images; null for their layout's own
  frame_step: 1 # use every n-th frame of a recording

train_states: null # of each scene; null for 48 of a generated one, and 9,600 over all meshes (16 to 400 each)
val_states: 8
test_states: 32
train_candidates: 24 # of each state
candidates: 64 # of each state in validation and test
train_captures: null # the numbers of views that a training state may hold; null for 1 to 7
captures: null # those of validation and test states; null for [1, 2, 3, 4]
seed: 0 # of the states
inputs: null # raw, features or cells; null for what the model asks for

batch_size: 8
num_workers: 0 # 0 computes features in threads
memory_gb: 2 # of features kept between epochs; the rest is computed anew
