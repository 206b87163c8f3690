"""LLM-Blender's GEN-FUSER, on a server or in this process. Only `model.py` imports torch."""
