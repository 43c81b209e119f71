# The public API. Type checkers read this list, and `__init__.py` parses it to import each name on first use.

from vctool.api.align import align as align
from vctool.api.convert import convert as convert
from vctool.api.convert_samples import convert_samples as convert_samples
from vctool.api.diarize import diarize as diarize
from vctool.api.enrol import enrol as enrol
from vctool.api.evaluate import evaluate as evaluate
from vctool.api.extract import extract as extract
from vctool.api.info import info as info
from vctool.api.listening import listening_results as listening_results
from vctool.api.listening import listening_test as listening_test
from vctool.api.live import live as live
from vctool.api.record import record as record
from vctool.api.resynthesis import resynthesise as resynthesise
from vctool.api.resynthesis import simulate as simulate
from vctool.api.train import train as train
from vctool.audio.reader import RawFormat as RawFormat
from vctool.conversion.model import load_model as load_model
from vctool.errors import UsageError as UsageError
from vctool.errors import VctoolError as VctoolError
from vctool.storage.archive import load_features as load_features
from vctool.streaming.stream import Stream as Stream

__version__: str
