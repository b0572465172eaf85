"""The actions, in the order in which they run on a pod group."""

from shim.core.actions.action import Action
from shim.core.actions.allocate import Allocate
from shim.core.actions.backfill.action import Backfill
from shim.core.actions.backfill.overruns import Overruns
from shim.core.actions.consolidate.action import Consolidate
from shim.core.actions.nominations import Nominations
from shim.core.actions.prepare import Prepare
from shim.core.actions.reclaim.action import Reclaim

ACTIONS: tuple[type[Action], ...] = (Prepare, Allocate, Reclaim, Consolidate, Backfill, Overruns, Nominations)
