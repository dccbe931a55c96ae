"""What is scanned, and with what: mesh folders, generated scenes, cameras and the simulated rig."""
