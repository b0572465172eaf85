"""The benchmark's inputs: public traces in the formats in which they are published, and generated stand-ins."""

import csv
import math
import random
from datetime import datetime
from typing import NamedTuple

MINUTE, HOUR, DAY = 60, 3600, 86_400
WHOLE = 1000  # a GPU, in the thousandths that the trace counts


class TraceError(Exception):
    pass


class Machine(NamedTuple):
    cpu: int  # millicores
    memory: int  # MiB
    gpus: int
    model: str


class Pod(NamedTuple):
    cpu: int
    memory: int
    gpus: int
    share: int  # of each of its GPUs
    models: tuple[str, ...] = ()  # any, if empty

    @property
    def size(self):
        return self.gpus * self.share


class Job(NamedTuple):
    arrival: int
    duration: int
    gpus: int


def read_machines(path):
    """Alibaba's openb_node_list_*.csv."""
    return _read(path, lambda row: Machine(*_counts(row, "cpu_milli", "memory_mib", "gpu"), row["model"]))


def read_pods(path):
    """Alibaba's openb_pod_list_*.csv. Some of these files have no `gpu_spec` column."""

    def pod(row):
        models = tuple(sorted(set(filter(None, row.get("gpu_spec", "").split("|")))))
        found = Pod(*_counts(row, "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"), models)
        if found.share > WHOLE:
            raise ValueError(f"gpu_milli is {found.share}, and a whole GPU is {WHOLE}")
        return found

    pods = _read(path, pod)
    if not any(each.size for each in pods):
        raise TraceError(f"{path}: no pod asks for a GPU")
    return pods


def read_jobs(path, start, days):
    """The jobs of philly.csv that were submitted within so many days of `start`."""

    def job(row):
        arrival = (datetime.fromisoformat(row["timestamp"]) - start).total_seconds()
        return Job(int(arrival), *_counts(row, "duration", "num_gpus"))

    jobs = [each for each in _read(path, job) if 0 <= each.arrival < days * DAY and each.gpus and each.duration]
    if not jobs:
        raise TraceError(f"{path}: no job was submitted within {days} days of {start:%Y-%m-%d}")
    return sorted(jobs, key=lambda each: each.arrival)


def generated_cluster(seed):
    """200 machines of four kinds, and pods of which 15% take no GPU, 35% a share and 10% several GPUs."""
    chance = random.Random(seed)
    kinds = {
        Machine(48_000, 192 << 10, 2, "small"): 70,
        Machine(48_000, 384 << 10, 4, "medium"): 40,
        Machine(80_000, 512 << 10, 8, "medium"): 50,
        Machine(128_000, 1024 << 10, 8, "large"): 40,
    }
    machines = [kind for kind, count in kinds.items() for _ in range(count)]
    chance.shuffle(machines)
    pods = []
    for _ in range(1500):
        (gpus,) = chance.choices((0, 1, 2, 4, 8), (15, 75, 5, 3, 2))
        share = chance.choice((125, 250, 330, 500, 750)) if gpus == 1 and chance.random() < 35 / 75 else WHOLE
        cpu = (gpus * share or 2 * WHOLE) * chance.choice((4, 6, 8, 12, 16))
        models = (chance.choice(("medium", "large")),) if gpus and chance.random() < 0.15 else ()
        pods.append(Pod(cpu, cpu * chance.choice((2, 4, 6)), gpus, share if gpus else 0, models))
    return machines, pods


def generated_jobs(seed, days):
    """400 jobs a day, most of them by daylight. Most are small and short, and the large ones run longer."""
    chance = random.Random(seed)
    jobs = []
    for _ in range(400 * days):
        arrival = chance.randrange(days) * DAY + int(chance.gauss(14 * HOUR, 5 * HOUR)) % DAY
        (gpus,) = chance.choices((1, 2, 4, 8, 16, 32), (66, 10, 10, 10, 3, 1))
        duration = chance.lognormvariate(math.log(25 * MINUTE * gpus**0.3), 1.6)
        jobs.append(Job(arrival, math.ceil(duration), gpus))
    return sorted(jobs, key=lambda each: each.arrival)


def _counts(row, *columns):
    values = [int(float(row[column])) for column in columns]
    if min(values) < 0:
        raise ValueError(f"{columns[values.index(min(values))]} is negative")
    return values


def _read(path, convert):
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="")
            try:
                found = [convert(row) for row in reader if any(row.values())]
            except KeyError as error:
                raise TraceError(f"{path}: it has no column {error}; give the file as it is published") from None
            except (ValueError, TypeError, OverflowError, csv.Error) as error:
                raise TraceError(f"{path}, line {reader.line_num}: {error}") from None
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from None
    if not found:
        raise TraceError(f"{path}: it has no rows")
    return found
