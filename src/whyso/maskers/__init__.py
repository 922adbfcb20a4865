"""Maskers, which split an input into players and replace the absent ones."""

from whyso.games.game import Masked, Masker
from whyso.maskers.callback import Callback
from whyso.maskers.chat import Chat
from whyso.maskers.conditional.gan import GAN
from whyso.maskers.conditional.gaussian import Gaussian
from whyso.maskers.conditional.gibbs import Gibbs
from whyso.maskers.conditional.nearest import Nearest
from whyso.maskers.image import Image
from whyso.maskers.json import Json
from whyso.maskers.table import Background, Constant, Reference, Streamed
from whyso.maskers.templates import Passages
from whyso.maskers.text import Text
from whyso.maskers.tokens import Tokens

__all__ = [
    "GAN",
    "Background",
    "Callback",
    "Chat",
    "Constant",
    "Gaussian",
    "Gibbs",
    "Image",
    "Json",
    "Masked",
    "Masker",
    "Nearest",
    "Passages",
    "Reference",
    "Streamed",
    "Text",
    "Tokens",
]
