"""The stages that need no constraints: kinematics, smooth dynamics and integration."""
