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
        *(.text.*steps4wait* .text.*steps..wait* .text.*steps*inventory* .text.*steps*absent* .text.*steps*tolerate*)
        *(.text.*steps*machinesets* .text.*steps*lookup* .text.*steps*root_cause* .text.*api*discovery*)
        *(.text.*change*release* .text.*change*takeover* .text.*change*field_set* .text.*change*5lease* .text.*change*4diff*)
        *(.text.*change*patch_request* .text.*change*summary* .text.*manifests*entry* .text.*manifests*strategic*)
        *(.text.*manifests*overlay* .text.*manifests*patch* .text.*manifests*reader* .text.*manifests*bundle*)
        *(.text.*graph4plan* .text.*cli4plan* .text.*cli6render* .text.*nodestrap5fleet* .text.*report*metrics*)
        *(.text.*nodestrap7program* .text.*tokio7process* .text.*json_patch* .text.*jsonptr* .text._ZN3tar*)
        *(.text.*sort6stable9quicksort* .text.*sort6stable5drift* .text.*sort8unstable* .text.*sort6shared5pivot*)
        *(.text.*clap_builder6output* .text.*clap_builder..output* .text.*clap_builder5error* .text.*clap_builder..error*)
        *(.text.*encoding_rs7variant* .text.*jiff5error* .text.*4sha2* .text.*cli5fleet*)
        *(.text.*manifests7release* .text.*manifests..release* .text.*scheduling7pending* .text.*loader5waits*)
        *(.text.*nodestrap4push* .text.*nodestrap..push* .text.*cli4push* .text.*cli7history* .text.*loader8shortcut*)
        *(.text.*site*migration* .text.*site*generation* .text.*site*parts* .text.*site*inventory* .text.*site*content*)
        *(.text.*steps*orphans* .text.*steps*fence* .text.*manifests*key*)
        *(.text.*nodestrap6health* .text.*nodestrap..health* .text.*steps*health* .text.*5trial* .text.*..trial*)
        *(.text.*steps*rollback* .text.*steps*daemonset* .text.*steps*watcher* .text.*site*health_record*)
        *(.text.*7rollout* .text.*..rollout* .text.*nodestrap..fleet* .text.*remote_status*)
        *(.text.unlikely.*)
    }
} INSERT AFTER .text;

/* A panic aborts and the binary is stripped, so nothing would read the unwind tables. They take a megabyte. */
SECTIONS {
    /DISCARD/ : { *(.eh_frame) *(.gcc_except_table .gcc_except_table.*) }
} INSERT AFTER .text;
