//! Input past each limit. The benchmark has the times.

use crate::lab::*;

#[test]
fn each_is_refused_by_name_under_a_cap_of_512_mib() {
    for case in sized::OVERSIZED {
        let (host, command) = case.prepare();
        let output = host.capped(command).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(case.cause), "{}: {said:.300}", case.name);
    }
}

#[test]
fn sixteen_thousand_objects_in_one_file_are_within_the_limits() {
    let host = Host::new("apply.a.path = 'm'");
    host.files.write("m", sized::objects(16_000));
    assert!(host.capped("check").output().unwrap().status.success());
}
