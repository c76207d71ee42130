"""Front ends: each turns a kernel that someone already has into the kernel IR."""
