---
# An example. The first host founds the cluster, and keeps the admin's client file.
shoal:
  vars:
    shoal_package: /tmp/shoal_0.1.0_amd64.deb
    shoal_osds: [/mnt/a, /mnt/b]
  hosts:
    host1:
      shoal_address: 192.0.2.1
      shoal_flags: [--s3, 0.0.0.0]
    host2:
      shoal_address: 192.0.2.2
    host3:
      shoal_address: 192.0.2.3
