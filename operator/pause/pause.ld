/* Keeps the placeholder's own code, and drops what rustc links in of the standard library. */
SECTIONS {
    . = ALIGN(SIZEOF_HEADERS, CONSTANT(MAXPAGESIZE));
    .hold : { KEEP(*(.hold)) }
    /DISCARD/ : {
        *(.text* .rodata* .data* .bss* .tdata* .tbss* .eh_frame* .gcc_except_table* .init_array* .comment .note* .debug*)
        *(.dynamic .dynsym .dynstr .gnu.hash .gnu.version*)
    }
}
