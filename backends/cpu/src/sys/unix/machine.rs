//! How much of the machine this process may use. In a container that is less than the machine has.

use std::fs;
use std::path::Path;

use super::pages;

pub fn memory_bytes() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let installed = (unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as u64).saturating_mul(pages::size());
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&membership, Path::new("/sys/fs/cgroup")).map_or(installed, |limit| limit.min(installed))
}

/// The lowest limit on our group or any above it, in either version of cgroups. A container sees its own group as the
/// root of the mount, whatever path `membership` gives, so groups that are missing are passed over.
fn cgroup_limit(membership: &str, mount: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok()).min()
    };
    membership.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        cgroup_limit(membership, mount.path())
    }

    #[test]
    fn a_parents_limit_binds_its_children() {
        assert_eq!(limit("0::/ci/job\n", &[("ci/job/memory.max", "max\n"), ("ci/memory.max", "4096\n")]), Some(4096));
        assert_eq!(limit("0::/ci\n", &[("ci/memory.max", "max\n")]), None);
    }

    #[test]
    fn a_version_1_container_finds_its_limit_at_the_root() {
        let membership = "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n";
        assert_eq!(limit(membership, &[("memory/memory.limit_in_bytes", "8192\n")]), Some(8192));
    }
}
