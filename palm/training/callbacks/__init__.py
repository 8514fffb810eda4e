"""Code that takes part in training at set moments: the contract, and the built-in ones."""

BY_SETTING = {
    "watch_heads": "palm.training.callbacks.out_of_domain:OutOfDomain",
    "pcgrad": "palm.training.callbacks.pcgrad:PCGrad",
    "affinity": "palm.training.callbacks.affinity:Affinity",
}
"""The callbacks that a setting turns on."""
