"""AMD CDNA instructions: MFMA and SMFMAC. See docs/amd.md."""
