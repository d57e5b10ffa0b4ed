// Compiles HLSL files with FXC or DXC, with wgpu's options, and prints each one's seconds.
// Usage: compile_hlsl.exe d3dcompiler_47.dll|dxcompiler.dll FILE...
#define COBJMACROS
#include <d3dcompiler.h>
#include <stdio.h>
#include <windows.h>

// MinGW has no header for DXC, so these declare the little that is used. A COM object starts with a
// table of methods, of which the first three are IUnknown's.
static const GUID DXC_COMPILER = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID I_COMPILER = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID I_RESULT = {0x58346cda, 0xdde7, 0x4497, {0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59}};
typedef HRESULT (*Method)();
typedef struct { Method *methods; } Object;
typedef struct { const char *text; size_t length; UINT encoding; } Source;
enum { COMPILE = 3, GET_STATUS = 3, GET_ERROR_BUFFER = 5 };

static HRESULT with_dxc(Method create, Source source, ID3DBlob **errors) {
    const wchar_t *options[] = {L"-E", L"main", L"-T", L"cs_6_0", L"-HV", L"2018", L"-no-warnings", L"-Ges"};
    Object *compiler, *result;
    HRESULT status = create(&DXC_COMPILER, &I_COMPILER, &compiler);
    if (SUCCEEDED(status)) {
        status = compiler->methods[COMPILE](compiler, &source, options, ARRAYSIZE(options), NULL, &I_RESULT, &result);
    }
    if (SUCCEEDED(status)) {
        result->methods[GET_STATUS](result, &status);
        result->methods[GET_ERROR_BUFFER](result, errors);
    }
    return status;
}

static HRESULT with_fxc(pD3DCompile compile, Source source, ID3DBlob **errors) {
    ID3DBlob *code;
    return compile(source.text, source.length, NULL, NULL, NULL, "main", "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0,
                   &code, errors);
}

int main(int count, char **arguments) {
    HMODULE library = LoadLibraryA(arguments[1]);
    Method dxc = (Method)GetProcAddress(library, "DxcCreateInstance");
    pD3DCompile fxc = (pD3DCompile)GetProcAddress(library, "D3DCompile");
    if (!dxc && !fxc) {
        fprintf(stderr, "%s is not a compiler that loads\n", arguments[1]);
        return 1;
    }
    int refused = 0;
    for (int i = 2; i < count; i++) {
        static char text[1 << 22];
        FILE *file = fopen(arguments[i], "rb");
        if (!file) return 1;
        Source source = {text, fread(text, 1, sizeof text, file), CP_UTF8};
        fclose(file);

        ID3DBlob *errors = NULL;
        DWORD start = GetTickCount();
        if (FAILED(dxc ? with_dxc(dxc, source, &errors) : with_fxc(fxc, source, &errors))) {
            fprintf(stderr, "%s: %s\n", arguments[i], errors ? (char *)ID3D10Blob_GetBufferPointer(errors) : "refused");
            refused++;
        }
        printf("%.2f %s\n", (GetTickCount() - start) / 1000.0, arguments[i]);
        fflush(stdout);
    }
    return refused > 0;
}
