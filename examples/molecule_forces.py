"""Relaxes a water molecule, with forces from a potential that differentiates its own energy.

jitserve serve
python examples/molecule_forces.py http://127.0.0.1:8000

The potential is a few lines of TorchScript, so this needs no torch. For one that TorchANI, MACE or
NequIP has saved, give `register` the path of the archive.
"""

import sys

import numpy as np

from jitserve.api.client import Client

# Springs along the two bonds and across their angle, in angstroms and electronvolts.
POTENTIAL = """
def forward(positions):
    positions.requires_grad_()
    bonds = positions[1:] - positions[0]
    lengths = torch.linalg.norm(bonds, dim=1)
    angle = torch.acos(torch.dot(bonds[0], bonds[1]) / lengths.prod())
    energy = 24.0 * (lengths - 0.9572).square().sum() + 2.2 * (angle - 1.8242).square()
    slope = torch.autograd.grad([energy], [positions])[0]
    assert slope is not None
    return energy, -slope
"""
STEP = 0.005  # angstroms for a force of one electronvolt per angstrom
TOLERANCE = 1e-3


def main(url: str) -> None:
    positions = np.array([[0.0, 0.0, 0.0], [1.1, 0.0, 0.0], [0.0, 0.9, 0.1]])  # O, H, H
    with Client(url) as client:
        client.register("water", source=POTENTIAL)
        potential = client.method("water")
        energy, forces = potential(positions)
        print(f"energy {energy:.3f} eV, forces in eV/angstrom:\n{forces.round(3)}")
        while np.abs(forces).max() > TOLERANCE:
            positions += STEP * forces
            energy, forces = potential(positions)
    bonds = positions[1:] - positions[0]
    lengths = np.linalg.norm(bonds, axis=1)
    angle = np.degrees(np.arccos(bonds[0] @ bonds[1] / lengths.prod()))
    print(
        f"relaxed: bonds of {lengths[0]:.3f} and {lengths[1]:.3f} angstroms at {angle:.1f} degrees"
    )


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000")
