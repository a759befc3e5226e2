/* The program's NVTX library. Leaving NVTX to CUPTI would be less code, but CUPTI keeps every name for ever. */

#define DEEPEST_RANGE 32
#define MOST_REGISTERED_BYTES (20 << 20)
enum { MESSAGE_TEXT = 1, MESSAGE_WIDE = 2, MESSAGE_REGISTERED = 3 };

typedef struct {
    uint8_t unused[32];
    int32_t message_type;
    const void *message;
} Attributes;

/* Each domain has its own stack on each thread. Their entries share one list, oldest first. */
typedef struct {
    uint64_t token;
    char *early_name;
    int domain, depth;
} Pushed;
static __thread Pushed pushed[4 * DEEPEST_RANGE];
static __thread int pushed_count, depths[MOST_DOMAINS];
static Domain library_domain;

static const char *narrow(const wchar_t *wide) {
    static __thread char text[200];
    size_t length = 0;
    for (; wide && wide[length] && length < sizeof text - 1; length++)
        text[length] = wide[length] < 128 ? wide[length] : '?';
    text[length] = 0;
    return text;
}

static const char *message_of(const Attributes *attributes) {
    int type = attributes ? attributes->message_type : 0;
    if (type == MESSAGE_WIDE) return narrow(attributes->message);
    return type == MESSAGE_TEXT || type == MESSAGE_REGISTERED ? attributes->message : NULL;
}

static Domain *domain_of(Domain *handle) { return handle ? handle : domains + DEFAULT_DOMAIN; }

static int push_on(Domain *domain, const char *name) {
    int index = domain - domains, depth = depths[index]++;
    if (depth < DEEPEST_RANGE && pushed_count < (int)(sizeof pushed / sizeof *pushed)) {
        uint64_t token = begin_range(domain, name);
        pushed[pushed_count++] = (Pushed){token, !token && name ? strdup(name) : NULL, index, depth};
    }
    return depth;
}

static int pop_in(Domain *handle) {
    if (handle == &library_domain) return 0;
    int index = domain_of(handle) - domains, at = pushed_count - 1;
    if (!depths[index]) return -1;
    int depth = --depths[index];
    while (at >= 0 && pushed[at].domain != index) at--;
    if (at >= 0 && pushed[at].depth == depth) {
        end_range(domains + index, pushed[at].token, pushed[at].early_name);
        free(pushed[at].early_name);
        for (pushed_count--; at < pushed_count; at++) pushed[at] = pushed[at + 1];
    }
    return depth;
}

static int begins_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }
static int is_xla(const Domain *domain) { return !strcmp(domain->name, "TSL"); }

/* XLA names each stage of compiling each module: thousands of names, which would leave none for its runs. */
static int is_xla_compiler_stage(const char *name) {
    return begins_with(name, "Xla") && strstr(name, ":#") && !begins_with(name, "XlaModule:") &&
           !begins_with(name, "XlaCompile:");
}

/* "Thunk:#name=SCOPES,hlo_op=OP,unique_hlo_op_id=N#" without the id. Where it is too long, the scopes give way. */
static const char *thunk_name(const char *whole) {
    static __thread char text[200];
    const char *op = strstr(whole, ",hlo_op=");
    if (!op) op = strstr(whole, "#hlo_op=");
    if (!op) return whole;
    int op_length = 1 + strcspn(op + 1, ",#"), head = op - whole, room = (int)sizeof text - 2 - op_length;
    if (room < 32) return whole;
    int is_cut = head > room;
    snprintf(text, sizeof text, "%.*s%s%.*s#", is_cut ? room - 3 : head, whole, is_cut ? "..." : "", op_length, op);
    return text;
}

static int push_in(Domain *handle, const Attributes *event) {
    if (handle == &library_domain) return 0;
    Domain *domain = domain_of(handle);
    const char *name = message_of(event);
    if (name && is_xla(domain) && event->message_type == MESSAGE_TEXT)
        name = is_xla_compiler_stage(name) ? NULL : begins_with(name, "Thunk:#") ? thunk_name(name) : name;
    return push_on(domain, name);
}
static uint64_t start_in(Domain *handle, const Attributes *event) {
    return handle == &library_domain ? 0 : begin_range(domain_of(handle), message_of(event));
}
static void end_in(Domain *handle, uint64_t token) { end_range(handle, token, NULL); }

static int push(const char *name) { return push_on(domain_of(NULL), name); }
static int push_wide(const wchar_t *name) { return push(narrow(name)); }
static int push_event(const Attributes *event) { return push_in(NULL, event); }
static int pop(void) { return pop_in(NULL); }
static uint64_t start_text(const char *name) { return begin_range(domain_of(NULL), name); }
static uint64_t start_wide(const wchar_t *name) { return start_text(narrow(name)); }
static uint64_t start_event(const Attributes *event) { return start_in(NULL, event); }
static void end(uint64_t token) { end_in(NULL, token); }

static const char *register_text(Domain *handle, const char *text) {
    Domain *domain = domain_of(handle);
    if (domain == &library_domain || !text || domain->registered >= MOST_REGISTERED_BYTES) return NULL;
    if (is_xla(domain)) {
        /* Beside each instruction's title, it registers its code and its source lines, which name no range. */
        if (begins_with(text, "Thunk:#")) text = thunk_name(text);
        else if (!begins_with(text, "XlaModule:#")) return NULL;
    }
    domain->registered += 32 + strnlen(text, 200);
    return strndup(text, 200);
}

/* One name gives one domain. Those beyond the most share the last. */
static Domain *create_domain(const char *name) {
    /* These wrap each of their calls in a range, which tells no more than the kernel's name. */
    static const char *const LIBRARIES[] = {"NCCL", "CCCL", "cuBLAS", "cuDNN", "cuFFT", "cuSOLVER", "cuSPARSE"};
    static _Atomic int count = FIRST_NAMED_DOMAIN;
    size_t longest = sizeof domains->name - 1;
    if (!name || !*name) name = "?";
    for (size_t i = 0; i < sizeof LIBRARIES / sizeof *LIBRARIES; i++)
        if (!strncasecmp(name, LIBRARIES[i], strlen(LIBRARIES[i]))) return &library_domain;
    for (int at = FIRST_NAMED_DOMAIN; at < count && at < MOST_DOMAINS; at++)
        if (!strncmp(domains[at].name, name, longest)) return domains + at;
    /* Without a lock, which a forked child might find held. */
    int at = count < MOST_DOMAINS ? count++ : MOST_DOMAINS;
    if (at >= MOST_DOMAINS) return domains + MOST_DOMAINS - 1;
    strncpy(domains[at].name, name, longest);
    return domains + at;
}

static const char *register_wide(Domain *handle, const wchar_t *text) { return register_text(handle, narrow(text)); }
static Domain *create_wide_domain(const wchar_t *name) { return create_domain(narrow(name)); }

/* Each library's copy of NVTX calls this at its first use, when NVTX_INJECTION64_PATH names this library. */
EXPORT int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t)) {
    enum { CALLBACKS = 1, CORE = 1, DOMAINS = 5 };
    static const struct {
        int module;
        unsigned slot;
        void *function;
    } HANDLERS[] = {
        {CORE, 4, start_event}, {CORE, 5, start_text},       {CORE, 6, start_wide}, {CORE, 7, end},
        {CORE, 8, push_event},  {CORE, 9, push},             {CORE, 10, push_wide}, {CORE, 11, pop},
        {DOMAINS, 2, start_in}, {DOMAINS, 3, end_in},        {DOMAINS, 4, push_in}, {DOMAINS, 5, pop_in},
        {DOMAINS, 10, register_text}, {DOMAINS, 11, register_wide},
        {DOMAINS, 12, create_domain}, {DOMAINS, 13, create_wide_domain},
    };
    const struct {
        size_t size;
        int (*get_slots)(int module, void ****slots, unsigned *last);
    } *callbacks = get_export_table(CALLBACKS);
    for (size_t i = 0; callbacks && i < sizeof HANDLERS / sizeof *HANDLERS; i++) {
        void ***slots;
        unsigned last;
        if (callbacks->get_slots(HANDLERS[i].module, &slots, &last) && HANDLERS[i].slot <= last &&
            slots[HANDLERS[i].slot])
            *slots[HANDLERS[i].slot] = HANDLERS[i].function;
    }
    return callbacks != NULL;
}
