"""RT-MDNet with and without refinement, in got10k's experiment on GOT-10k's validation set. It needs the `eval` extra.

python examples/got10k_experiment.py GOT10K_ROOT
"""

import sys

from got10k.experiments import ExperimentGOT10k

import ar_sdk

trackers = [ar_sdk.Got10kTracker(ar_sdk.wrap(ar_sdk.RTMDNet())), ar_sdk.Got10kTracker(ar_sdk.RTMDNet())]
experiment = ExperimentGOT10k(sys.argv[1], subset="val")
for tracker in trackers:
    experiment.run(tracker)
for name, figures in experiment.report([tracker.name for tracker in trackers]).items():
    print(name, "average overlap", figures["overall"]["ao"])
