from tilewright.mesh.program import MeshProgram, Role


def code_bytes(program: MeshProgram, role: Role) -> int:
    raise NotImplementedError
