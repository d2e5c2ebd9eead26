---
# Installs the package, founds the cluster on the group's first host, and joins the others.
# A host whose service is enabled is finished. On any other, init or join is safe to repeat.
- name: Install Shoal, and make a cluster
  hosts: shoal
  become: true
  gather_facts: false
  any_errors_fatal: true
  vars:
    shoal_first: "{{ groups['shoal'][0] }}"
    shoal_is_new: "{{ shoal_unit.stdout != 'enabled' }}"
    shoal_arguments: >-
      {{ ['--no-run', '--address', shoal_address]
         + ['--osd'] | product(shoal_osds | default([])) | flatten
         + shoal_flags | default([]) }}
  tasks:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ shoal_package }}"
        dest: /var/cache/shoal.deb
        mode: "0644"

    - name: Install the package
      ansible.builtin.apt:
        deb: /var/cache/shoal.deb

    - name: See whether the node is finished # noqa: command-instead-of-module
      ansible.builtin.command: systemctl is-enabled shoal.service
      register: shoal_unit
      changed_when: false
      failed_when: false
      check_mode: false

    - name: Found the cluster
      when: inventory_hostname == shoal_first and shoal_is_new
      block:
        - name: Refuse to found a second cluster
          ansible.builtin.assert:
            that: >-
              ansible_play_hosts_all | length == groups['shoal'] | length
              and 'enabled' not in ansible_play_hosts | map('extract', hostvars, ['shoal_unit', 'stdout'])
            fail_msg: Put first a host that has the admin's client file, or found a cluster without --limit.

        - name: Make the first node
          ansible.builtin.command:
            argv: "{{ ['shoal', 'cluster', 'init'] + shoal_arguments + shoal_init_flags | default([]) }}"
          register: shoal_init
          changed_when: true
          failed_when: false
          # It prints a token.
          no_log: true

        - name: Say why that failed
          ansible.builtin.fail:
            msg: "{{ shoal_init.stderr }}"
          when: shoal_init.rc | default(0) != 0

    - name: Start the first node
      ansible.builtin.systemd:
        name: shoal
        enabled: true
        state: started
      when: inventory_hostname == shoal_first

    - name: Join the cluster
      when: inventory_hostname != shoal_first and shoal_is_new and not ansible_check_mode
      block:
        - name: Get a token
          ansible.builtin.command: shoal cluster token --lifetime 1h --timeout 60
          delegate_to: "{{ shoal_first }}"
          register: shoal_token
          changed_when: false
          no_log: true

        - name: Make the node
          ansible.builtin.command:
            argv: "{{ ['shoal', 'node', 'join', '-'] + shoal_arguments }}"
            stdin: "{{ shoal_token.stdout }}"
          register: shoal_join
          changed_when: true
          failed_when: false
          no_log: true

        - name: Say why that failed
          ansible.builtin.fail:
            msg: "{{ shoal_join.stderr }}"
          when: shoal_join.rc != 0

    - name: Start the other nodes
      ansible.builtin.systemd:
        name: shoal
        enabled: true
        state: started
      when: inventory_hostname != shoal_first
