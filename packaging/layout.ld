/* The kernel maps code in pieces of 64 KiB or more, so a function that runs makes its neighbours resident too.
   This moves what a plain bootstrap never calls out of their way. A pattern that matches nothing does no harm. */
SECTIONS {
    .text.rare : {
        *(.text.*minijinja* .text.*libyaml_safer* .text.*serde_saphyr* .text.*annotate_snippets*)
        *(.text.*fancy_regex* .text.*regex_automata* .text.*regex_syntax* .text.*aho_corasick*)
        *(.text.*jsonpath_rust* .text.*4pest* .text.*prometheus_client* .text.*indicatif*)
        *(.text.*clap_complete* .text.*clap_mangen* .text.*4p521* .text.*primeorder* .text.*flate2*)
        *(.text.*addr2line* .text.*gimli* .text.*rustc_demangle* .text.*miniz_oxide*)
        *(.text.*nodestrap8template* .text.*nodestrap..template* .text.*nodestrap7ansible* .text.*nodestrap..ansible*)
        *(.text.*nodestrap7explain* .text.*nodestrap..explain* .text.*nodestrap9diagnosis*)
        *(.text.*nodestrap4helm* .text.*nodestrap..helm* .text.*steps4helm* .text.*steps..helm*)
        *(.text.*steps5apply* .text.*steps..apply* .text.*steps5patch* .text.*steps..patch*)
        *(.text.*steps4wait* .text.*steps..wait*)
    }
} INSERT AFTER .text;
