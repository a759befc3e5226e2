/* An armed process. It has one sleeping thread and a socket without a file, until its owner asks it to record. */

#define LONGEST_REQUEST 65536
#define LEAVING_WAIT (2000 * MS)
enum { LIBRARY_NAME, SOCKET_PATH, CANDIDATES, ATTACH_CODE, LEAVE_CODE, REQUEST_FIELDS }; /* as in wire.py */

static Descriptor door = {-1};
static char *leave_code;
static int64_t leaving_since;

/* Runs it on this thread, in a namespace of its own, if the process has a Python. What it raises is dropped. */
static void run_python(const char *code) {
#define FIND(name) dlsym(RTLD_DEFAULT, #name)
    int (*is_initialized)(void) = FIND(Py_IsInitialized), (*take_gil)(void) = FIND(PyGILState_Ensure);
    int (*is_finalizing)(void) = FIND(Py_IsFinalizing) ? FIND(Py_IsFinalizing) : FIND(_Py_IsFinalizing);
    void *(*new_dict)(void) = FIND(PyDict_New);
    void *(*run)(const char *, int, void *, void *, void *) = FIND(PyRun_StringFlags);
    void (*clear_error)(void) = FIND(PyErr_Clear), (*drop)(void *) = FIND(Py_DecRef);
    void (*release_gil)(int) = FIND(PyGILState_Release);
    if (!(is_initialized && is_finalizing && take_gil && new_dict && run && clear_error && drop && release_gil)) return;
    if (!is_initialized() || is_finalizing()) return;
    enum { FILE_INPUT = 257 };
    int gil = take_gil();
    void *names = new_dict();
    if (names) drop(run(code, FILE_INPUT, names, names, NULL));
    clear_error();
    drop(names);
    release_gil(gil);
}

/* Its name has the pid, and the namespace in which that holds. */
static void open_door(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat pids = {0};
    stat("/proc/self/ns/pid", &pids);
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "mage-tui/%llu/%d",
                          (unsigned long long)pids.st_ino, getpid());
    door = new_socket();
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    if (bind(door.number, (struct sockaddr *)&address, size) || listen(door.number, 8)) release(&door);
}

static int is_owner(int caller) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return !getsockopt(caller, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == getuid() && peer.uid == geteuid();
}

/* Reads fields that each end with a NUL. Returns whether all came within a second. */
static int read_request(int caller, char *request, char **fields) {
    size_t size = 0, count = 0;
    fields[0] = request;
    for (int64_t deadline = now() + 1000 * MS; now() < deadline && size < LONGEST_REQUEST;) {
        if (poll(&(struct pollfd){caller, POLLIN}, 1, 100) <= 0) continue;
        ssize_t taken = recv(caller, request + size, LONGEST_REQUEST - size, MSG_DONTWAIT);
        if (taken <= 0) return 0;
        for (; taken--; size++) {
            if (request[size]) continue;
            if (++count == REQUEST_FIELDS) return 1;
            fields[count] = request + size + 1;
        }
    }
    return 0;
}

static int is_this_library(const char *name) {
    Dl_info library;
    const char *file = dladdr(is_this_library, &library) ? strrchr(library.dli_fname, '/') : NULL;
    return file && !strcmp(file + 1, name);
}

static void serve(int caller) {
    char *request = malloc(LONGEST_REQUEST), *fields[REQUEST_FIELDS], reply = 'o';
    agent_makes_edges |= AGENT_IS_LOADING;
    if (is_owner(caller)) {
        if (!request || !read_request(caller, request, fields)) reply = 'f';
        else if (!is_this_library(fields[LIBRARY_NAME])) reply = 'v';
        else if (state != OFF || leave_code) reply = 'b';
        else reply = start(fields[SOCKET_PATH], fields[CANDIDATES], BY_ATTACHING) ? 'y' : 'f';
    }
    send(caller, &reply, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    close(caller);
    if (reply == 'y') {
        leave_code = strdup(fields[LEAVE_CODE]);
        leaving_since = 0;
        run_python(fields[ATTACH_CODE]);
    }
    agent_makes_edges &= ~AGENT_IS_LOADING;
    free(request);
}

/* The recorder sets the share to 0 to leave. A window that is open gets some time to close. */
static void leave_if_due(void) {
    char text[2];
    int is_told = readlink(share_path, text, sizeof text) == 1 && *text == '0';
    if (is_told && !leaving_since) leaving_since = now();
    if (outbox.is_open && !(leaving_since && (state != ON || now() > leaving_since + LEAVING_WAIT))) return;
    run_python(leave_code);
    mage_stop();
    free(leave_code);
    leave_code = NULL;
}

static void *await_attaching(void *unused) {
    for (;;) {
        if (!is_ours(&door)) open_door();
        int is_called = poll(&(struct pollfd){door.number, POLLIN}, 1, leave_code ? 20 : 5000) > 0;
        if (is_called && is_ours(&door)) {
            int caller = accept4(door.number, NULL, NULL, SOCK_CLOEXEC);
            if (caller >= 0) serve(caller);
            else poll(NULL, 0, 100);
        }
        if (leave_code) leave_if_due();
    }
    return unused;
}

static void close_door(void) { release(&door); }

/* Lets `mage-tui attach` in from now on. A forked child, which cannot use CUDA, is not armed. */
EXPORT void mage_arm(void) {
    static _Atomic int is_armed;
    if (forked || is_armed++) return;
    open_door();
    sigset_t all, original;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &original);
    if (door.number >= 0 && !start_thread(await_attaching, "mage-armed")) release(&door);
    pthread_sigmask(SIG_SETMASK, &original, NULL);
    pthread_atfork(NULL, NULL, close_door);
}

/* The CUDA driver calls this as it starts, when CUDA_INJECTION64_PATH names this library. */
EXPORT int InitializeInjection(void) {
    const char *agent = getenv("MAGE_TUI_AGENT_PID"), *socket_path = getenv("MAGE_TUI_SOCKET");
    if (!socket_path || !*socket_path) return mage_arm(), 1;
    lacks_agent = dlsym(RTLD_DEFAULT, "Py_IsInitialized") && (!agent || atoi(agent) != getpid());
    start(socket_path, getenv("MAGE_TUI_CUPTI_CANDIDATES"), BY_THE_DRIVER);
    return 1;
}
