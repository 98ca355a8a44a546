//! Client certificates with chosen dates, signed by the lab's authority.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{Lab, kubeconfig};

const AUTHORITY: &str = "[ca]\ndefault_ca = lab\n[lab]\ndatabase = index\nserial = serial\nnew_certs_dir = .\n\
    default_md = sha256\npolicy = any\nx509_extensions = client\n[any]\norganizationName = supplied\ncommonName = supplied\n\
    [client]\nextendedKeyUsage = clientAuth\n";

impl Lab {
    /// A superuser's kubeconfig whose certificate starts and ends so many seconds from now, and those times.
    pub fn dated_kubeconfig(&self, seconds: [i64; 2]) -> (PathBuf, [String; 2]) {
        let now = SystemTime::now();
        let dates = seconds.map(|offset| {
            let span = Duration::from_secs(offset.unsigned_abs());
            humantime::format_rfc3339_seconds(if offset < 0 { now - span } else { now + span }).to_string()
        });
        let [start, end] = dates.clone().map(|date| date.replace(['-', ':', 'T'], ""));
        let name = format!("dated{}", fastrand::u32(..));
        let folder = self.sandbox.write(&format!("{name}/ca.conf"), AUTHORITY).with_file_name("");
        let script = format!(
            "touch index && echo 01 >serial
            openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -subj /O=system:masters/CN=dated -out request
            openssl ca -batch -config ca.conf -cert ../kubernetes/pki/ca.crt -keyfile ../kubernetes/pki/ca.key \\
                -startdate {start} -enddate {end} -in request -out certificate"
        );
        let made = Command::new("sh").args(["-ec", &script]).current_dir(&folder).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        let cluster = json!({ "server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": self.file("pki/ca.crt") });
        let user =
            json!({ "client-certificate": folder.join("certificate"), "client-key": folder.join("key") });
        (self.sandbox.write(&format!("{name}/kubeconfig"), kubeconfig(cluster, user)), dates)
    }
}
