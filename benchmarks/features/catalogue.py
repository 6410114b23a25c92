"""Every feature, in the order of the table. Importing this loads no heavy library."""

from . import commands, criticism, estimators, fits, forward, pictures, standalone

FEATURES = {
    feature.name: feature
    for module in (forward, criticism, pictures, fits, standalone, estimators, commands)
    for feature in module.FEATURES
}
