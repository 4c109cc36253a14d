# packaging/build sets the variables, and lays out the files under ROOT.
name: gwagent
version: ${VERSION}
version_schema: none
arch: ${GOARCH}
section: net
maintainer: The gwagent project
description: |-
  VPC gateway agent
  Makes a gateway match one spec: NAT, port forwards, a firewall, DHCP and DNS.
depends: [systemd]

contents:
  - {src: "${ROOT}/usr", dst: /usr, type: tree, expand: true}
  - {src: "${ROOT}/etc/default/gwagent", dst: /etc/default/gwagent, type: config|noreplace, expand: true}
  # Debian's zsh does not look in /usr/share/zsh/site-functions.
  - {src: ../site-functions/_gwagent, dst: /usr/share/zsh/vendor-completions/_gwagent, type: symlink, packager: deb}

overrides:
  deb:
    suggests: [keepalived, conntrackd]
    scripts:
      postinstall: packaging/deb/postinst
      preremove: packaging/deb/prerm
      postremove: packaging/deb/postrm
  rpm:
    suggests: [keepalived, conntrack-tools]
    scripts:
      postinstall: packaging/rpm/post
      preremove: packaging/rpm/preun
      postremove: packaging/rpm/postun
