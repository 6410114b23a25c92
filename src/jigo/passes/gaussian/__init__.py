"""Jointly normal parameters as one sparse block, integrated out or mapped through its factor."""
