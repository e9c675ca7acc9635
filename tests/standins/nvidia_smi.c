/* A stand-in for nvidia-smi over the stand-in NVML. Like the real one, it starts NVML on each call.
 * It answers --query-gpu=FIELDS with --format=csv, and -q with or without -x. */
#include "nvml.c"

static void print_cell(device *gpu, const char *field, int units) {
    if (!strcmp(field, "pci.bus_id")) printf("00000000:%02X:00.0", 0x1A + gpu->index);
    else if (!strcmp(field, "name")) printf("%s", gpu->name);
    else if (!strcmp(field, "memory.total")) printf("%ld%s", gpu->mib, units ? " MiB" : "");
    else if (!strcmp(field, "driver_version")) printf("%s", driver);
    else if (!strcmp(field, "compute_cap")) printf("%d.%d", gpu->major, gpu->minor);
    else printf("[N/A]");
}

static void print_table(const char *fields, const char *format, int rows) {
    if (!strstr(format, "noheader")) puts(fields);
    for (int i = 0; i < rows; i++) {
        for (char *rest = strdup(fields); rest;) {
            print_cell(&gpus[i], strsep(&rest, ","), !strstr(format, "nounits"));
            printf(rest ? ", " : "\n");
        }
    }
}

int main(int argc, char **argv) {
    int error = nvmlInitWithFlags(0);
    if (error) return printf("NVIDIA-SMI has failed\n"), error;
    if (!count) return printf("No devices were found\n"), NOT_FOUND;
    if (argc > 2 && !strncmp(argv[1], "--query-gpu=", 12)) {
        print_table(argv[1] + 12, argv[2], argc > 3 ? 1 : count); /* A third argument is -i 0. */
    } else if (argc > 2) {
        puts("<nvidia_smi_log>");
        for (int i = 0; i < count; i++)
            printf("<gpu id=\"00000000:%02X:00.0\"><minor_number>%d</minor_number>"
                   "<uuid>GPU-00000000-0000-0000-0000-%012d</uuid></gpu>\n", 0x1A + i, i, i);
        puts("</nvidia_smi_log>");
    } else {
        printf("CUDA Version : %d.%d\n", cuda / 1000, cuda % 1000 / 10);
    }
    return 0;
}
