"""The wire formats, one a file. Each writes a call's body and reads its stream.

They use no provider's SDK: the cap needs a broken stream's usage, and to know whether a failed call was sent.
"""
