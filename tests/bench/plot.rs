//! The race as an SVG: a dot for each median, on a logarithmic axis.

pub fn draw(medians: &[(&str, f64)]) -> String {
    let x = |ms: f64| 210. + (ms.log10() - 1.) * 150.;
    let bottom = 40 + 28 * medians.len();
    let mut parts = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {}" font-family="sans-serif" font-size="13">"#, bottom + 30),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        r#"<text x="10" y="22" font-weight="bold">Median time to untaint and label one node (logarithmic)</text>"#.into(),
    ];
    for (ms, label) in [(10., "10 ms"), (100., "100 ms"), (1000., "1 s"), (10_000., "10 s")] {
        parts.push(format!(r#"<path d="M{:.0} 36V{bottom}" stroke="gainsboro"/>"#, x(ms)));
        parts.push(format!(
            r#"<text x="{:.0}" y="{}" text-anchor="middle">{label}</text>"#,
            x(ms),
            bottom + 18
        ));
    }
    for (&(name, ms), y) in medians.iter().zip((54..).step_by(28)) {
        let colour = if name.starts_with("nodestrap") { "royalblue" } else { "gray" };
        parts.push(format!(r#"<text x="10" y="{}">{name}</text>"#, y + 4));
        parts.push(format!(r#"<circle cx="{:.0}" cy="{y}" r="6" fill="{colour}"/>"#, x(ms)));
        parts.push(format!(r#"<text x="{:.0}" y="{}">{ms:.0} ms</text>"#, x(ms) + 11., y + 4));
    }
    parts.join("\n") + "\n</svg>\n"
}
