"""LLM-Blender's GEN-FUSER, on a server or in this process. Importing it does not import torch."""

from modi.fusion.gen_fuser.fuser import GenFuser, survives_t5

__all__ = ["GenFuser", "survives_t5"]
