_target_: lightning_coral.nbv.SceneData
meshes: null # a folder, searched at any depth; null for generated scenes
test_meshes: null # a folder or a file; null for a sixth of the scenes
generated: 60 # the number of scenes, where there are no meshes
split: 0 # which sixth is tested
cache_dir: .label-cache

rig: # the labels depend on these and on the mesh alone
  layout: object # cameras all round that look in, or "room": cameras inside
  up: z # the meshes' up axis: x, y, z, -x, -y or -z
  views: 128 # poses drawn for each scene
  width: 96
  height: 72
  fov: 60 # horizontal, in degrees
  noise: 0.002 # a depth's standard deviation, as a share of it
  seed: 0

weighting: face # or "area", which weights completeness by triangle area
train_states: null # of each scene; null for 48 of a generated one, and 9,600 over all meshes (16 to 400 each)
val_states: 8
test_states: 32
train_candidates: 24 # of each state
candidates: 64 # of each state in validation and test
seed: 0 # of the states

batch_size: 8
num_workers: 0 # 0 computes features in threads
memory_gb: 2 # of features kept between epochs; the rest is computed anew
