"""Multi-task NLP training on PaddlePaddle: one encoder, many heads, one model to serve.

`__init__.pyi` lists the public names. Each is imported at first use, so that `import palm` is
quick and needs no Paddle.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# `from palm import *` must not hide scikit-learn itself.
__all__ = [name for name in __all__ if name != "sklearn"]
