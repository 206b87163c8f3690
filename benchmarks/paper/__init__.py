"""The MODI paper's experiment on MixInstruct. See docs/paper.md."""
