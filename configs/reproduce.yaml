defaults:
  - train
  - _self_

# Every setting of `ssd train` applies to each run: +experiment=NAME, data.root, train.target_ap and the rest.
weights: null  # score this checkpoint or export, with pycocotools, instead of training
seeds: [0, 1, 2, 3, 4]  # a run for each; MLPerf scores five
stages: [train]
output_dir: null  # null makes a new folder under outputs/; the same command with the same folder carries on
