import math
from types import SimpleNamespace

import numpy as np

from keel_gym.compiled.lanes import WIDTH, in_lane, scatter, where, with_lane
from keel_gym.compiled.structs import TABLE, Memory, Stage, Struct, lanes_of, load_lanes, row_address, run, table_of
from keel_gym.engines.motors import motor_law
from keel_gym.engines.protocol import record

ROW = record(mass=1, place=3, more=1)
ITEM = Struct(**lanes_of(ROW), weight=1)
WORK = Struct(table=TABLE, items=[ITEM], sums=[1], order=[int], inner=int, factor=float)
work_at = WORK.at


@Stage
def weigh(place):
    work = work_at(place)
    item = (work.items + 1)[0]
    item.weight = where(item.mass > 2.0, item.mass * work.factor, item.place[2])
    work.sums[work.order[1]] += with_lane(item.weight, 0, in_lane(item.more, 1))
    return 7


@Stage
def load_and_weigh(place):
    work = work_at(place)
    load_lanes(work.table, 0, 3, 1, work.items[1])
    scatter(row_address(work.table, 0, 0), work.table.stride, 0b101, (*work.items[1].place, work.items[1].more))
    return run(work.inner, place)


def test_stages_share_typed_memory_with_python():
    numbers = np.arange(30.0).reshape(3, 2, 5) / 5
    table, before = numbers.view(ROW)[..., 0], numbers.copy()
    memory = Memory(
        WORK, table=table_of(table), items=2, sums=3, order=np.array([0, 2]), inner=weigh.address, factor=10
    )
    assert load_and_weigh(memory.address) == 7
    assert memory.arrays["sums"][2].tolist() == [before[1, 1, 4], 30.0] + [50.0] * (WIDTH - 2)
    assert (numbers[::2, 0, :4] == before[::2, 1, 1:]).all() and (numbers[1] == before[1]).all()


def test_a_pd_motor_is_a_damper_towards_a_speed():
    joint = SimpleNamespace(motor=4, kp=50.0, kd=2.0, gain=20.0, max_force=9.0, max_speed=math.inf)
    speed, damping, low, high = motor_law(joint, 0.3, 0.1, 0.01)
    assert math.isclose(damping * (speed - 1.5), 50 * (0.3 - 0.1 - 0.01 * 1.5) - 2 * 1.5) and (low, high) == (-9, 9)
