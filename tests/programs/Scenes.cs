// C# that spends CPU time under known stacks, for .NET 8 and later. The first argument names a scene.
// .NET keeps no record of what it inlined, so the methods that tests look for forbid that, and end in no tail call.
// The captures in fixtures/dotnet have this file's line numbers.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Threading;
using System.Threading.Tasks;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

struct Price : IComparable<Price>
{
    [MethodImpl(NoInlining)]
    public int CompareTo(Price other) => Scenes.Burn() & 1;
}

class Shelf<TItem>
{
    public class Row<TKey>
    {
        [MethodImpl(NoInlining)]
        public static int Find<TOther>() => Scenes.Burn() + 1;
    }
}

public static unsafe class Scenes
{
    const int ThreadClock = 3;
    static readonly object Gate = new();
    static byte[] kept;
    // The collector could free such code, so it is named only when it runs for the second time.
    static Func<int, int> plugin; static Func<int> emitted;

    [DllImport("libc.so.6")]
    static extern int clock_gettime(int clock, long* time);

    [DllImport("libc.so.6")]
    static extern void qsort(int* items, nint count, nint size, delegate* unmanaged<nint, nint, int> compare);

    static long Milliseconds()
    {
        long* time = stackalloc long[2];
        clock_gettime(ThreadClock, time);
        return time[0] * 1000 + time[1] / 1_000_000;
    }

    // Optimised, it has no frame.
    [MethodImpl(NoInlining)]
    static int Stir(int x) => (x * 31 + 7) / (x | 1) * 13 / (x | 3);

    // Optimised, it has a frame but does not set rbp.
    [MethodImpl(NoInlining)]
    static int Relay(int x) => Stir(x) + 1; // the relay's line

    // Its loop makes the runtime replace it on the stack.
    [MethodImpl(NoInlining)]
    public static int Burn(int milliseconds = 60)
    {
        int x = 0;
        for (long end = Milliseconds() + milliseconds; Milliseconds() < end;)
        {
            for (int i = 0; i < 20_000; i++) x = Relay(x + i); // the loop's line
        }
        return x;
    }

    [MethodImpl(NoInlining)]
    static int Dive(int depth) => (depth > 1 ? Dive(depth - 1) : Burn()) + 1;

    [UnmanagedCallersOnly]
    static int CalledBack(nint left, nint right) => Burn() & 1;

    [MethodImpl(NoInlining)]
    static int Native(int count)
    {
        int* items = stackalloc int[count];
        qsort(items, count, sizeof(int), &CalledBack);
        return items[0];
    }

    [MethodImpl(NoInlining)]
    static int Caught(int[] nothing)
    {
        try { return nothing[0]; }
        catch (NullReferenceException) { return Burn(); } // the handler's line
    }

    [MethodImpl(NoInlining)]
    static void Finally()
    {
        try { Milliseconds(); }
        finally { Burn(); }
    }

    [MethodImpl(NoInlining)]
    static IEnumerable<int> Items()
    {
        yield return Burn();
    }

    [MethodImpl(NoInlining)]
    static void Closures(int milliseconds)
    {
        [MethodImpl(NoInlining)]
        int Local() => Burn(milliseconds) + 1;
        Func<int> lambda = [MethodImpl(NoInlining)] () => Local() + 1;
        lambda();
    }

    static Func<int> Emit(string name, int milliseconds)
    {
        var method = new DynamicMethod(name, typeof(int), null);
        var code = method.GetILGenerator();
        code.Emit(OpCodes.Ldc_I4, milliseconds);
        code.Emit(OpCodes.Call, typeof(Scenes).GetMethod("Burn"));
        code.Emit(OpCodes.Not);
        code.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<int>>();
    }

    // A copy of this assembly, from bytes, in a context that can be unloaded.
    [MethodImpl(NoInlining)]
    static void Plugin()
    {
        var bytes = new MemoryStream(File.ReadAllBytes(typeof(Scenes).Assembly.Location));
        var copy = new AssemblyLoadContext("plugin", isCollectible: true).LoadFromStream(bytes);
        var burn = copy.GetType("Shop.Scenes").GetMethod("Burn");
        plugin ??= burn.CreateDelegate<Func<int, int>>();
        plugin(60);
    }

    [MethodImpl(NoInlining)]
    static void Calls()
    {
        Dive(300); // a method with a loop has patchpoints
        Native(2);
        Caught(null);
        Finally();
        Closures(60);
        foreach (int item in Items()) { }
        Shelf<string>.Row<int>.Find<byte>();
        // The first is compiled for this assembly's struct, and the second is precompiled.
        new List<Price> { new(), new() }.Sort();
        new List<string> { "a", "b" }.Sort([MethodImpl(NoInlining)] (a, b) => Burn() & 1);
        emitted = Emit("Emitted", 60);
        foreach (int pause in new[] { 2000, 0 }) { emitted(); Plugin(); Thread.Sleep(pause); }
        Till.PayAsync().Wait();
    }

    [MethodImpl(NoInlining)]
    static void Doze() => Thread.Sleep(Timeout.Infinite);

    [MethodImpl(NoInlining)]
    static void Queue()
    {
        while (true) Monitor.TryEnter(Gate, 20);
    }

    [MethodImpl(NoInlining)]
    static void Serve()
    {
        kept = new byte[64 << 20];
        Array.Fill(kept, (byte)1);
        Monitor.Enter(Gate);
        new Thread(Doze) { Name = "dozer" }.Start();
        new Thread(Queue) { Name = "queuer" }.Start();
        Console.WriteLine("ready");
        while (true)
        {
            Burn(10);
            File.WriteAllText("served", "x");
            Thread.Sleep(30);
        }
    }

    // Prints the seconds that some work takes, at the depth of a typical service's stack.
    [MethodImpl(NoInlining)]
    static int Timed(int depth)
    {
        if (depth > 0) return Timed(depth - 1) + 1;
        int x = Burn(300);
        var watch = Stopwatch.StartNew();
        for (int i = 0; i < 100_000_000; i++) x = Relay(x + i);
        Console.WriteLine($"timed {watch.Elapsed.TotalSeconds}");
        return x;
    }

    static void Main(string[] arguments)
    {
        switch (arguments[0])
        {
            case "calls": Calls(); break;
            case "serve": Serve(); break;
            case "timed": Timed(100); return;
            default: throw new ArgumentException(arguments[0]);
        }
        // The runtime takes its JIT code with it, and a busy machine reads samples late.
        Thread.Sleep(2000);
    }
}

static class Till
{
    public static async Task<int> PayAsync()
    {
        await Task.Yield();
        return Scenes.Burn(); // the line after the await
    }
}
