"""The Keras model. Start at model.py."""

from charrnn.framework import import_tensorflow

import_tensorflow()  # before Keras, which would otherwise choose its own back end
