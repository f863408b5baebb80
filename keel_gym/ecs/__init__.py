"""An archetype ECS whose columns carry a world axis."""

from keel_gym.ecs.component import Array, Entity, component, event
from keel_gym.ecs.pools import Pooled
from keel_gym.ecs.query import Optional, QueryResult, Without
from keel_gym.ecs.schedule import Phase
from keel_gym.ecs.world import World

__all__ = ["Array", "Entity", "Optional", "Phase", "Pooled", "QueryResult", "Without", "World", "component", "event"]
