from seamwise.graph.geometry.layers import layer_facts
from seamwise.graph.geometry.report import AxisGeometry, Geometry, geometry_of, output_shapes

__all__ = ["AxisGeometry", "Geometry", "geometry_of", "layer_facts", "output_shapes"]
