"""`ray start` on a host that has no route out: start_ray.py ADDRESS ARGUMENTS...

Ray would look for its own address by connecting a socket to a public one.
"""

import sys

from ray._private import ray_constants, services
from ray.scripts.scripts import main

address = sys.argv[1]
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda *_: address
sys.argv = ["ray", "start", "--block", f"--node-ip-address={address}", *sys.argv[2:]]
main()
