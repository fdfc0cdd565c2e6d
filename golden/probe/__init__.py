"""Running generated vectors through a real GPU's registers. See docs/hardware/probe.md."""
