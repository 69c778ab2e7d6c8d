# For openEuler, RHEL 9 and Fedora. It uses only rpm's own macros, which all of them have.

# The man pages need scdoc, which RHEL has only in EPEL.
%bcond_without man
%bcond_with werror

# A static library has no debuginfo package to take what would be stripped.
%global __brp_strip_static_archive %{nil}
%global python_dir %(python3 -c "import sysconfig; print(sysconfig.get_path('purelib', 'posix_prefix', {'base': '%{_prefix}'}))")
%global unit_dir %{_prefix}/lib/systemd/system

Name:           kperfd
Version:        0.1.0
Release:        1%{?dist}
Summary:        Performance counting and sampling for unprivileged users
License:        MIT
Group:          Development/Tools
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64 riscv64

BuildRequires:  binutils-devel
BuildRequires:  gcc
BuildRequires:  libpfm-devel
BuildRequires:  meson >= 0.56
BuildRequires:  pkgconfig(inih)
BuildRequires:  pkgconfig(json-c) >= 0.14
BuildRequires:  pkgconfig(libcap)
BuildRequires:  pkgconfig(libdw)
BuildRequires:  pkgconfig(libelf)
BuildRequires:  pkgconfig(liblzma)
BuildRequires:  pkgconfig(libzstd)
BuildRequires:  pkgconfig(libmicrohttpd)
BuildRequires:  pkgconfig(libseccomp) >= 2.5.1
BuildRequires:  pkgconfig(libsystemd) >= 247
BuildRequires:  pkgconfig(libtraceevent) >= 1.1
BuildRequires:  pkgconfig(libxxhash) >= 0.8.0
BuildRequires:  pkgconfig(ncursesw)
BuildRequires:  pkgconfig(zlib)
BuildRequires:  python3
%if %{with man}
BuildRequires:  scdoc
%endif
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}
Suggests:       elfutils-debuginfod-client
Requires(post): systemd
Requires(preun): systemd
Requires(postun): systemd

%description
kperfd opens the kernel's performance events on behalf of its clients, within
the rights and quotas that the administrator gives each user. Clients need no
privilege, and no kernel setting has to change.

This package contains the daemon, its systemd units and the kperfctl tool.

%package libs
Summary:        Client libraries for the kperfd performance daemon
Group:          System/Libraries

%description libs
These libraries let a program count and sample through kperfd. One of them
serves programs that were written for openEuler's libkperf.

%package devel
Summary:        Headers for the kperfd client libraries
Group:          Development/Libraries
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description devel
The headers, pkg-config files and examples for the kperfd client libraries.

%package static
Summary:        Static forms of the kperfd client libraries
Group:          Development/Libraries
Requires:       %{name}-devel%{?_isa} = %{version}-%{release}

%description static
The kperfd client libraries, for programs that are linked statically.

%package -n python3-kperf
Summary:        Python packages for the kperfd performance daemon
Group:          Development/Libraries
BuildArch:      noarch
Requires:       %{name}-libs = %{version}-%{release}

%description -n python3-kperf
These packages count or profile a region of a Python program, read saved
profiles, and run scripts that were written for openEuler's libkperf.

%prep
%autosetup

%build
%set_build_flags
# The tests need root and a kernel with perf events, so they are left to ./dev test.
meson setup --buildtype=plain --wrap-mode=nodownload --prefix=%{_prefix} --libdir=%{_libdir} \
    --sbindir=%{_sbindir} --libexecdir=%{_libexecdir} --sysconfdir=%{_sysconfdir} \
    -Dunit_dir=%{unit_dir} -Dpython_dir=%{python_dir} \
    -Dtests=false %{?with_werror:--werror} build
ninja -C build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} meson install -C build --no-rebuild
%if %{without man}
rm -rf %{buildroot}%{_mandir}
%endif

%check
%{buildroot}%{_sbindir}/kperfd --version

%post
systemd-sysusers %{name}.conf || :
if [ "$1" -eq 1 ]; then
    systemctl --no-reload preset kperfd.socket kperf-exporter.service || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl --no-reload disable kperfd.socket kperf-exporter.service kperf-record@.service || :
    if [ -d /run/systemd/system ]; then
        systemctl stop 'kperf-record@*' kperf-exporter.service kperfd.socket kperfd.service || :
    fi
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    # An upgrade restarts the service in one step, as a stop would empty its fd store. The socket
    # stays up throughout.
    if [ "$1" -ge 1 ]; then
        systemctl try-restart kperfd.service kperf-exporter.service || :
    fi
fi

%post libs -p /sbin/ldconfig

%postun libs -p /sbin/ldconfig

%files
%license LICENSE
%doc README.md docs/*.md
%config(noreplace) %{_sysconfdir}/kperfd.conf
%{_bindir}/kperfctl
%{_sbindir}/kperfd
%{_libexecdir}/kperfd/
%{unit_dir}/kperfd.service
%{unit_dir}/kperfd.socket
%{unit_dir}/kperf-exporter.service
%{unit_dir}/kperf-record@.service
%{_prefix}/lib/sysusers.d/kperfd.conf
%{_datadir}/bash-completion/completions/kperfctl
%if %{with man}
%{_mandir}/man1/kperfctl.1*
%{_mandir}/man5/kperfd.conf.5*
%{_mandir}/man8/kperfd.8*
%endif

%files libs
%license LICENSE
%{_libdir}/libkperf-client.so.0*
%{_libdir}/libkperf-pmu.so.0*

%files devel
%doc docs/library.md docs/porting.md docs/examples/*.c
%{_includedir}/kperf/
%{_libdir}/libkperf-client.so
%{_libdir}/libkperf-pmu.so
%{_libdir}/pkgconfig/kperf-client.pc
%{_libdir}/pkgconfig/kperf-pmu.pc

%files static
%doc docs/library.md
%{_libdir}/libkperf-client.a
%{_libdir}/libkperf-pmu.a

%files -n python3-kperf
%doc docs/python.md
%{python_dir}/_libkperf/
%{python_dir}/kperf/
%{python_dir}/kperf_client/
%{python_dir}/ksym/

%changelog
* Fri Dec 25 2026 The kperfd authors <maintainers@kperfd.example> - 0.1.0-1
- First release.
