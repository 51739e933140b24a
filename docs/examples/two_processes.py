"""Train one model in two processes: python two_processes.py 0 & python two_processes.py 1"""

import sys

import jax
from sklearn.datasets import load_digits

import jaxnn

process = int(sys.argv[1])
address = sys.argv[2] if len(sys.argv) > 2 else "127.0.0.1:45123"  # of process 0
jax.distributed.initialize(
    address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
)
mesh = jax.make_mesh((jax.device_count(),), ("rows",))  # the devices of both processes

x, y = load_digits(return_X_y=True)
own = slice(1000) if process == 0 else slice(1000, None)  # the shares need not be equal
net = jaxnn.MLP((64, 64, 10), loss="cross_entropy")
result = jaxnn.fit(net, x[own], y[own], mesh=mesh, epochs=5, progress=False)

print(f"process {process}: {result}")
