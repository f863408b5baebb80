"""The collision stage: from the poses of a block's bodies to its contact points."""
