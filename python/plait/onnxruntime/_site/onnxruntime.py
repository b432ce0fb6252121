"""What `import onnxruntime` finds in a process that inherits sys.path from one after install()."""

import sys

import plait.onnxruntime

del sys.modules[__name__]
plait.onnxruntime.install()
