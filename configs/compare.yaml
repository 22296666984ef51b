defaults:
  - shared/hydra
  - _self_

results: []  # runs, benchmark.json files, or folders to search for them; they may also be given bare
baseline: null  # a file or folder of earlier results; a regression from them exits non-zero
tolerance: 0.05  # the share of speed that may be lost, besides the measured noise
max_ap_drop: 0.002
output_dir: null  # null makes a new folder under outputs/
